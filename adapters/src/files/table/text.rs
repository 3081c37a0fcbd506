//! The text of a file or of a workbook's sheet, in blocks of whole lines.

use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use unstrand_model::problem::FileError;
use unstrand_model::text_file::{self, MIB};

use super::workbook;
use crate::files::jobs::sacct_json;

pub(in crate::files) const SIZE_LIMIT: u64 = 32 * 1024 * MIB;
pub(super) const MAX_ROW_BYTES: usize = 16 * MIB as usize;
/// The first block is small, since the search for the header seldom needs more.
const FIRST_BLOCK_BYTES: u64 = 32 * 1024;
const BLOCK_BYTES: u64 = MIB / 2;

#[derive(Debug)]
pub(super) struct Text {
    /// The file's path, followed by `#` and the name of the sheet if a workbook has several.
    pub name: PathBuf,
    /// The rows as CSV, for a file that is not itself separated text.
    converted: Option<Arc<[u8]>>,
    /// Whether the number of a line means anything to the file's owner.
    has_lines: bool,
}

pub(super) struct Block {
    pub text: String,
    pub first_line: usize,
    pub is_last: bool,
}

impl Text {
    /// The text of a file, or of each sheet of a workbook. There is at least one.
    pub fn all(path: &Path) -> Result<Vec<Self>, FileError> {
        let (file, sheet) = workbook::file_and_sheet(path);
        let refuse = |message: &str| Err(FileError::new(file, None, message));
        // The file is read more than once, which a pipe does not allow.
        if file.metadata().is_ok_and(|found| !found.is_file()) {
            return refuse("is not a plain file; name one, or a pattern such as logs/*.csv");
        }
        let mut start = Vec::new();
        // A read error is reported when the rows are read.
        _ = text_file::open(file, SIZE_LIMIT)?.take(512).read_to_end(&mut start);
        let converted =
            |name, rows: Vec<u8>, has_lines| Self { name, converted: Some(rows.into()), has_lines };
        let opening: Vec<_> = start.iter().filter(|byte| !byte.is_ascii_whitespace()).take(2).collect();
        if start.starts_with(b"PK\x03\x04") {
            let sheets = workbook::sheets(file, sheet)?;
            Ok(sheets.into_iter().map(|(name, rows)| converted(name, rows, true)).collect())
        } else if start.iter().take_while(|&&byte| byte != b'\n').any(|&byte| byte == 0) {
            refuse("is not plain text; unpack it, or save it as CSV in UTF-8 or as an .xlsx workbook")
        } else if matches!(opening[..], [b'{', b'"' | b'}'] | [b'[', b'{']) {
            let rows = sacct_json::as_csv(file, text_file::open(file, SIZE_LIMIT)?)?;
            Ok(vec![converted(file.into(), rows, false)])
        } else {
            Ok(vec![Self { name: file.into(), converted: None, has_lines: true }])
        }
    }

    pub fn is_converted(&self) -> bool {
        self.converted.is_some()
    }

    pub fn error(&self, line: Option<usize>, message: impl Into<String>) -> FileError {
        FileError::new(&self.name, line.filter(|_| self.has_lines), message)
    }

    pub fn row_too_long(&self, line: usize) -> FileError {
        let limit = MAX_ROW_BYTES as u64 / MIB;
        let advice = "look for a quote that is not closed";
        self.error(Some(line), format!("this row is longer than the limit of {limit} MiB; {advice}"))
    }

    /// The blocks in order. They end after the last one, or after an error.
    pub fn blocks(&self) -> impl Iterator<Item = Result<Block, FileError>> + Send {
        let mut blocks = Some(Blocks { text: self, reader: None, rest: Vec::new(), line: 1 });
        std::iter::from_fn(move || {
            let block = blocks.as_mut()?.next();
            blocks.take_if(|_| !block.as_ref().is_ok_and(|block| !block.is_last));
            Some(block)
        })
    }
}

struct Blocks<'a> {
    text: &'a Text,
    reader: Option<Box<dyn Read + Send>>,
    /// What was read beyond the end of the last block.
    rest: Vec<u8>,
    line: usize,
}

impl Blocks<'_> {
    fn next(&mut self) -> Result<Block, FileError> {
        let size = if self.reader.is_none() { FIRST_BLOCK_BYTES } else { BLOCK_BYTES };
        let reader = match (&mut self.reader, &self.text.converted) {
            (Some(reader), _) => reader,
            (none, Some(rows)) => none.insert(Box::new(Cursor::new(rows.clone()))),
            (none, None) => none.insert(Box::new(text_file::open(&self.text.name, SIZE_LIMIT)?)),
        };
        let unreadable = |cause: String| self.text.error(None, format!("cannot be read: {cause}"));
        let mut bytes = std::mem::take(&mut self.rest);
        let (end, is_last) = loop {
            bytes.reserve(size as usize);
            let read = reader.take(size).read_to_end(&mut bytes);
            let is_last = read.map_err(|cause| unreadable(cause.to_string()))? < size as usize;
            if memchr::memchr(b'\n', &bytes).is_none() {
                // Old Macs end a line with a carriage return alone.
                bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
            }
            // Only the first line can be longer than what was just read.
            if memchr::memchr(b'\n', &bytes).unwrap_or(bytes.len()) > MAX_ROW_BYTES {
                return Err(self.text.row_too_long(self.line));
            }
            match memchr::memrchr(b'\n', &bytes) {
                _ if is_last => break (bytes.len(), true),
                Some(last) => break (last + 1, false),
                None => {}
            }
        };
        self.rest = bytes.split_off(end);
        let first_line = self.line;
        self.line += memchr::memchr_iter(b'\n', &bytes).count();
        let text = String::from_utf8(bytes).map_err(|cause| unreadable(cause.to_string()))?;
        Ok(Block { text, first_line, is_last })
    }
}
