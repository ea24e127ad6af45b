//! Numbers in a page that is being changed.

use nearpage::Error;

use crate::support::*;

#[test]
fn numbers_read_back_as_a_view_shows_them() {
    let engine = in_memory(1 << 20).open().unwrap();
    let (table, worker) = (zeros(&engine, "table", 1), engine.worker().unwrap());
    let (last, all) = (
        engine.payload_size() - 8,
        (1, 0x0302, 0x0706_0504, u64::MAX - 1),
    );
    let inside = worker.apply(|change| {
        let mut page = change.write(&table, 0)?;
        page.set_u64(last, all.3);
        page.set_u32(3, all.2);
        page.set_u16(1, all.1);
        page.set_u8(0, all.0);
        assert_eq!(page.bytes()[..8], [1, 2, 3, 4, 5, 6, 7, 0]);
        Ok((page.u8(0), page.u16(1), page.u32(3), page.u64(last)))
    });
    let outside = worker.peek(&table, 0, |it| {
        (it.u8(0), it.u16(1), it.u32(3), it.u64(last))
    });
    assert_eq!((inside.unwrap(), outside.unwrap()), (all, all));
}

#[test]
fn number_past_the_payload_fails_the_change() {
    let engine = in_memory(1 << 20).open().unwrap();
    let (table, worker) = (zeros(&engine, "table", 1), engine.worker().unwrap());
    for offset in [engine.payload_size() - 7, usize::MAX] {
        for is_read in [true, false] {
            let outcome = worker.apply(|change| {
                let mut page = change.write(&table, 0)?;
                page.set_u64(0, 9);
                match is_read {
                    true => assert_eq!(page.u64(offset), 0),
                    false => page.set_u64(offset, 1),
                }
                Ok(())
            });
            assert_fails!(outcome, Error::OutOfBounds { bytes: 8, .. });
            assert_eq!(stored(&worker, &table, 0), 0);
        }
    }
}
