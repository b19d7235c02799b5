//! What travels between Faraday and the guest: a kind (1 byte), a stream's number (4), a length (4), and the payload.

use std::io::{self, Read, Write};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio_util::codec::{Decoder, Encoder};

pub const LARGEST_PAYLOAD: usize = 4 << 20;
const HEADER: usize = 9;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Starts a stream. From Faraday it has an odd number and carries a request; from the guest it is a tunnel.
    Open,
    /// One message.
    Data,
    /// One message, compressed with zlib.
    Deflated,
    /// The sender has no more messages.
    End,
    /// The sender has left the stream, with the reason if it failed.
    Reset,
    /// The sender has used this many bytes of messages, and will take as many more.
    Credit,
    /// The guest sends each one back.
    Ping,
}

const KINDS: [Kind; 7] = [Kind::Open, Kind::Data, Kind::Deflated, Kind::End, Kind::Reset, Kind::Credit, Kind::Ping];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    pub kind: Kind,
    pub stream: u32,
    pub payload: Bytes,
}

pub struct Codec;

impl Decoder for Codec {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Frame>> {
        let Some(mut header) = buffer.get(..HEADER) else { return Ok(None) };
        let (kind, stream, length) = (header.get_u8(), header.get_u32(), header.get_u32() as usize);
        let kind = KINDS.get(usize::from(kind)).filter(|_| length <= LARGEST_PAYLOAD);
        let &kind = kind.ok_or(io::ErrorKind::InvalidData)?;
        if buffer.len() < HEADER + length {
            buffer.reserve(HEADER + length - buffer.len());
            return Ok(None);
        }
        buffer.advance(HEADER);
        Ok(Some(Frame { kind, stream, payload: buffer.split_to(length).freeze() }))
    }
}

impl Encoder<Frame> for Codec {
    type Error = io::Error;

    fn encode(&mut self, frame: Frame, buffer: &mut BytesMut) -> io::Result<()> {
        buffer.put_u8(frame.kind as u8);
        buffer.put_u32(frame.stream);
        buffer.put_u32(frame.payload.len() as u32);
        buffer.put(frame.payload);
        Ok(())
    }
}

/// Most messages are a list of fields, each after its length.
pub fn pack(fields: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Bytes {
    let mut message = BytesMut::new();
    for field in fields {
        message.put_u32(field.as_ref().len() as u32);
        message.put_slice(field.as_ref());
    }
    message.freeze()
}

/// The fields of a message, up to the first that is cut short.
pub fn unpack(mut message: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let length = message.try_get_u32().ok()? as usize;
        (length <= message.len()).then(|| message.split_to(length))
    })
    .fuse()
}

/// A field that holds a number in decimal.
pub fn number<T: std::str::FromStr>(field: &[u8]) -> Option<T> {
    std::str::from_utf8(field).ok()?.parse().ok()
}

pub fn deflate(message: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(message)?;
    encoder.finish()
}

pub fn inflate(payload: &[u8]) -> io::Result<Bytes> {
    let mut message = Vec::new();
    flate2::read::ZlibDecoder::new(payload).take(LARGEST_PAYLOAD as u64 + 1).read_to_end(&mut message)?;
    if message.len() > LARGEST_PAYLOAD { Err(io::ErrorKind::InvalidData.into()) } else { Ok(message.into()) }
}
