//! The parsers of what a guest sends.

use bytes::{Bytes, BytesMut};
use faraday::sandbox::frame::{Codec, Frame, Kind, LARGEST_PAYLOAD, deflate, inflate, pack, unpack};
use proptest::collection::vec;
use proptest::prelude::*;
use tokio_util::codec::{Decoder, Encoder};

proptest! {
    #![proptest_config(crate::support::seeded())]

    #[test]
    fn frames_survive_any_split(messages in vec(vec(vec(any::<u8>(), 0..40), 0..4), 0..6), step in 1..30_usize) {
        let mut wire = BytesMut::new();
        for fields in &messages {
            Codec.encode(Frame { kind: Kind::Data, stream: 7, payload: pack(fields) }, &mut wire).unwrap();
        }
        let (mut buffer, mut decoded) = (BytesMut::new(), Vec::new());
        for piece in wire.chunks(step) {
            buffer.extend_from_slice(piece);
            while let Some(frame) = Codec.decode(&mut buffer).unwrap() {
                decoded.push(unpack(frame.payload).map(Vec::from).collect::<Vec<_>>());
            }
        }
        prop_assert_eq!(decoded, messages);
    }

    #[test]
    fn noise_yields_no_more_than_it_holds(noise in vec(prop_oneof![0..8_u8, Just(0), any::<u8>()], 0..200)) {
        let (mut buffer, mut yielded) = (BytesMut::from(&noise[..]), 0);
        while let Ok(Some(frame)) = Codec.decode(&mut buffer) {
            yielded += frame.payload.len();
        }
        prop_assert!(yielded <= noise.len() && buffer.capacity() <= 2 * LARGEST_PAYLOAD);
        prop_assert!(unpack(Bytes::from(noise.clone())).map(|field| field.len()).sum::<usize>() <= noise.len());
    }
}

#[test]
fn oversized_frames_are_refused() {
    assert!(Codec.decode(&mut BytesMut::from(&b"\x01\0\0\0\x01\xff\xff\xff\xff"[..])).is_err());
    assert!(inflate(&deflate(&vec![0; LARGEST_PAYLOAD + 1]).unwrap()).is_err());
}
