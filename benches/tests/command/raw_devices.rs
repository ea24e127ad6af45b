//! The command on block devices.

#[path = "../../../iodriver/tests/support/loops.rs"]
mod loops;

use self::loops::Loop;
use crate::support::{BRIEFLY, Folder, count, json, stderr};

const MIB: u64 = 1 << 20;

fn bench(device: &Loop, more: &str) -> String {
    let path = device.path().display();
    format!("page-write --path {path} --data 2MiB --pool 1MiB --workers 1 {BRIEFLY} {more}")
}

#[test]
#[ignore = "needs root, for a loop device"]
fn a_device_is_formatted_on_request_and_then_serves_every_driver() {
    let (folder, device) = (Folder::new(), Loop::new(64 * MIB, 4096));
    let path = device.path().display();
    assert!(folder.refusal(1, &bench(&device, "")).contains("--format"));
    let blank = folder.examine(1, &format!("check {path}"));
    assert!(stderr(&blank).contains("holds no volume"));
    assert!(device.contents().iter().all(|&byte| byte == 0));

    folder.report(&bench(&device, "--format --io sync"));
    folder.report(&bench(&device, "--io uring --poll sq"));
    let before = device.contents();
    for driver in ["auto", "uring", "sync"] {
        let verdict = json(&folder.examine(0, &format!("check {path} --io {driver} --json")));
        assert!(count(&verdict, "pages") >= 512);
        let volume = json(&folder.examine(0, &format!("inspect {path} --io {driver} --json")));
        assert_eq!(count(&volume, "devices.0.bytes"), 64 * MIB);
    }
    assert!(device.contents() == before);
}

#[test]
#[ignore = "needs root, for a loop device"]
fn a_filesystem_is_refused_whatever_is_asked() {
    let (folder, device) = (Folder::new(), Loop::new(16 * MIB, 512));
    device.shell("mke2fs -q -t ext4 \"$1\"");
    let before = device.contents();
    assert!(
        folder
            .refusal(1, &bench(&device, "--format"))
            .contains("ext4")
    );
    let verdict = folder.examine(1, &format!("check {} --json", device.path().display()));
    let error = &json(&verdict)["error"];
    assert_eq!(error["device"], device.path().to_str().unwrap());
    assert!(error["message"].as_str().unwrap().contains("ext4"));
    assert!(device.contents() == before);
}

#[test]
fn a_device_name_that_leads_nowhere_is_explained() {
    let folder = Folder::new();
    for (code, arguments, words) in [
        (1, "check /dev/nearpage-no-such-drive", "no such device"),
        (1, "inspect 0000:01:00.0", "choose the driver vfio"),
        (1, "check db --io passthrough", "does not exist"),
        (2, "check db --io memory", "passthrough, vfio]"),
    ] {
        let message = stderr(&folder.examine(code, arguments));
        assert!(message.contains(words), "{arguments}: {message}");
    }
}
