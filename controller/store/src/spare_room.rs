//! Room that is set aside for when the disk is full.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use unstrand_model::journal::Orders;

use crate::frames::{self, Frames};
use crate::layout::{RESERVE, SPARE_ORDERS};

/// Orders that the database cannot take are written over this file in place, which needs no new space. Compressed, it holds
/// tens of thousands.
const ORDERS_BYTES: usize = 256 * 1024;
/// sled writes while it opens, so a start on a full disk deletes a file of this size first.
const RESERVE_BYTES: usize = 1024 * 1024;

/// Makes the files that are missing, as far as the disk has room.
pub(crate) fn set_aside(folder: &Path) {
    for (name, bytes) in [(SPARE_ORDERS, ORDERS_BYTES), (RESERVE, RESERVE_BYTES)] {
        let path = folder.join(name);
        if !path.exists() && std::fs::write(&path, vec![0; bytes]).is_err() {
            _ = std::fs::remove_file(path);
        }
    }
}

/// Returns whether that freed any room.
pub(crate) fn release_reserve(folder: &Path) -> bool {
    std::fs::remove_file(folder.join(RESERVE)).is_ok()
}

/// `None` marks the file as empty.
pub(crate) fn write_orders(folder: &Path, orders: Option<&Orders>) -> io::Result<()> {
    let mut frame = Vec::new();
    frames::append(&mut frame, &serde_json::to_vec(&orders)?)?;
    let file = File::options().write(true).open(folder.join(SPARE_ORDERS))?;
    file.write_all_at(&frame, 0).and_then(|()| file.sync_data())
}

pub(crate) fn read_orders(folder: &Path) -> Option<Orders> {
    let json = Frames::open(&folder.join(SPARE_ORDERS)).ok()??.next().ok()??;
    serde_json::from_slice(&json).ok()?
}
