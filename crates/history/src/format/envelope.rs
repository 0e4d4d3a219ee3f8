//! The envelope of everything that is stored: a kind, a version, a length and a checksum.
//!
//! | Bytes | Content |
//! | --- | --- |
//! | 8 | the kind |
//! | 4 | the format's version, little-endian like the next two |
//! | 4 | the payload's length |
//! | 4 | CRC-32 of version, length and payload |
//! | … | the payload, in postcard's encoding |

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use crc32fast::Hasher;
use thiserror::Error;

pub const HEADER_BYTES: usize = 20;

/// A type of record. `VERSION` is the version that is written, and the newest that can be read.
pub trait Format {
    const KIND: &'static [u8; 8];
    const VERSION: u32;
}

#[derive(Debug, Error, PartialEq, Eq)]
pub enum Unusable {
    #[error("it is damaged")]
    Damaged,
    #[error("it has format version {0}, which is newer than this release")]
    Newer(u32),
}

impl From<Unusable> for io::Error {
    fn from(unusable: Unusable) -> Self {
        Self::new(io::ErrorKind::InvalidData, unusable)
    }
}

/// Returns an envelope whose payload is the concatenation of `parts`.
pub fn around<T: Format>(parts: &[&[u8]]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    append::<T>(&mut bytes, parts).map(|()| bytes)
}

/// Like [`around`], but appends the envelope to `bytes`.
pub fn append<T: Format>(bytes: &mut Vec<u8>, parts: &[&[u8]]) -> io::Result<()> {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    bytes.try_reserve(HEADER_BYTES + length)?;
    let length = u32::try_from(length).map_err(|_| io::ErrorKind::FileTooLarge)?;
    let fields = [T::VERSION, length].map(u32::to_le_bytes);
    let mut checksum = hashed(fields.as_flattened());
    parts.iter().for_each(|part| checksum.update(part));
    let header = [T::KIND, fields.as_flattened(), &checksum.finalize().to_le_bytes()];
    header.iter().chain(parts).for_each(|part| bytes.extend_from_slice(part));
    Ok(())
}

/// An envelope whose checksum is correct.
#[derive(Clone, Copy)]
pub struct Opened<'a> {
    pub version: u32,
    pub payload: &'a [u8],
    /// The header and the payload.
    pub whole: &'a [u8],
}

/// Checks the envelope at the start of `bytes`.
fn open<T: Format>(bytes: &[u8]) -> Result<Opened<'_>, Unusable> {
    let whole = bytes.get(..HEADER_BYTES + field(bytes, 1)? as usize).ok_or(Unusable::Damaged)?;
    let (header, payload) = whole.split_at(HEADER_BYTES);
    let mut checksum = hashed(&header[8..16]);
    checksum.update(payload);
    match field(header, 0)? {
        _ if !header.starts_with(T::KIND) || field(header, 2)? != checksum.finalize() => {
            Err(Unusable::Damaged)
        }
        newer if newer > T::VERSION => Err(Unusable::Newer(newer)),
        version => Ok(Opened { version, payload, whole }),
    }
}

/// Iterates over consecutive envelopes. After an unusable one, it resumes at the next occurrence of the kind.
pub fn all<T: Format>(mut bytes: &[u8]) -> impl Iterator<Item = Result<Opened<'_>, Unusable>> {
    std::iter::from_fn(move || {
        let skipped = bytes.get(1..)?;
        let opened = open::<T>(bytes);
        bytes = match opened {
            Ok(opened) => &bytes[opened.whole.len()..],
            Err(_) => &skipped[memchr::memmem::find(skipped, T::KIND).unwrap_or(skipped.len())..],
        };
        Some(opened)
    })
}

/// Reads a file of consecutive envelopes into `bytes`. If the last one is being appended, it waits for the rest.
pub fn read_appended<T: Format>(mut file: &File, bytes: &mut Vec<u8>) -> io::Result<()> {
    const PATIENCE: Duration = Duration::from_secs(2);
    loop {
        bytes.clear();
        file.rewind()?;
        file.read_to_end(bytes)?;
        // The kernel extends a file page by page, and can suspend the writer between two pages. A file that was cut
        // there by a crash is told apart by its age.
        let is_being_written = bytes.len().is_multiple_of(4096)
            && all::<T>(bytes).last().is_some_and(|last| last.is_err())
            && file.metadata()?.modified()?.elapsed().is_ok_and(|age| age < PATIENCE);
        if !is_being_written {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Replaces `path` atomically with one envelope, whose payload is what `write` writes.
pub fn write_file<T: Format>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let temporary = path.with_added_extension("tmp");
    let written = File::create(&temporary).and_then(|mut file| {
        file.seek(SeekFrom::Start(HEADER_BYTES as u64))?;
        let mut payload = BufWriter::new(ChecksumWriter::new(&file));
        write(&mut payload)?;
        file.write_all_at(&payload.into_inner()?.header::<T>()?, 0)?;
        file.sync_all()
    });
    written.and_then(|()| fs::rename(&temporary, path)).inspect_err(|_| _ = fs::remove_file(&temporary))
}

/// Checks a file that is one envelope, and returns a reader of its payload.
pub fn read_file<T: Format>(path: &Path) -> io::Result<BufReader<File>> {
    let (mut file, mut stored, mut payload) =
        (File::open(path)?, Vec::new(), ChecksumWriter::new(io::sink()));
    (&file).take(HEADER_BYTES as u64).read_to_end(&mut stored)?;
    io::copy(&mut file, &mut payload)?;
    let length = u32::try_from(payload.length).map_err(|_| Unusable::Damaged)?;
    check::<T>(&stored, length, &payload.hasher)?;
    file.seek(SeekFrom::Start(HEADER_BYTES as u64))?;
    Ok(BufReader::new(file))
}

/// One of the header's three numbers: 0 is the version, 1 the length and 2 the checksum.
fn field(header: &[u8], index: usize) -> Result<u32, Unusable> {
    let bytes = header.get(8 + 4 * index..).and_then(<[u8]>::first_chunk);
    bytes.map(|&bytes| u32::from_le_bytes(bytes)).ok_or(Unusable::Damaged)
}

fn check<T: Format>(stored: &[u8], length: u32, payload: &Hasher) -> Result<(), Unusable> {
    match field(stored, 0)? {
        version if stored != header(T::KIND, version, length, payload) => Err(Unusable::Damaged),
        newer if newer > T::VERSION => Err(Unusable::Newer(newer)),
        _ => Ok(()),
    }
}

fn header(kind: &[u8; 8], version: u32, length: u32, payload: &Hasher) -> Vec<u8> {
    let fields = [version.to_le_bytes(), length.to_le_bytes()].concat();
    let mut checksum = hashed(&fields);
    checksum.combine(payload);
    [kind.as_slice(), &fields, &checksum.finalize().to_le_bytes()].concat()
}

fn hashed(bytes: &[u8]) -> Hasher {
    let mut hasher = Hasher::new();
    hasher.update(bytes);
    hasher
}

/// Computes the length and the checksum of the bytes that are written through it.
struct ChecksumWriter<W> {
    inner: W,
    length: u64,
    hasher: Hasher,
}

impl<W> ChecksumWriter<W> {
    fn new(inner: W) -> Self {
        Self { inner, length: 0, hasher: Hasher::new() }
    }

    fn header<T: Format>(&self) -> io::Result<Vec<u8>> {
        let length = u32::try_from(self.length).map_err(|_| io::ErrorKind::FileTooLarge)?;
        Ok(header(T::KIND, T::VERSION, length, &self.hasher))
    }
}

impl<W: Write> Write for ChecksumWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        self.length += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
