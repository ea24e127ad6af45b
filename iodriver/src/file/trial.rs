//! The kernel makes rings of any kind for any device, and objects only at the first transfer.

use crate::{BLOCK_BYTES, Blocking, Error, Polling, Storage};

pub(super) fn read(
    storage: &dyn Storage,
    mut devices: impl Iterator<Item = usize>,
    polling: Polling,
) -> Result<(), Error> {
    let mut io = Blocking::new(storage)?;
    match devices.try_for_each(|device| io.read(device, 0, &mut [0; BLOCK_BYTES])) {
        Err(Error::Io { device, cause, .. })
            if polling.has_completions() && cause.raw_os_error() == Some(libc::EOPNOTSUPP) =>
        {
            let reason = format!("the kernel refuses polled reads of {device}");
            Err(Error::polling(
                reason,
                "use a newer kernel, or another device",
            ))
        }
        result => result,
    }
}

#[test]
fn a_device_that_refuses_a_polled_read_is_named_with_the_fix() {
    let storage = crate::MemoryStorage::new(2);
    (0..2).for_each(|device| storage.allocate(device, 0, 4096).unwrap());
    read(&storage, 0..2, Polling::Completions).unwrap();
    storage.fail_nth(crate::FaultTarget::Read, 1, libc::EOPNOTSUPP);
    let error = read(&storage, 0..2, Polling::Completions)
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("refuses polled reads of") && error.contains("fix: use"),
        "{error}"
    );
}
