use bytes::BytesMut;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use tokio_util::codec::Decoder;

use super::*;

/// One pod's first revision, as each side of protocol 1 wrote it.
const FROM_RELOADER: &[u8] = include_bytes!("../../fixtures/stream-v1/from-reloader.bin");
const FROM_CONTROLLER: &[u8] = include_bytes!("../../fixtures/stream-v1/from-controller.bin");

/// The frames up to the first error. The decoder never sets aside much more than one frame.
fn decode<M: DeserializeOwned>(bytes: &[u8]) -> Vec<Frame<M>> {
    let (mut codec, mut buffer) = (Codec::<M>::default(), BytesMut::from(bytes));
    let frames = std::iter::from_fn(|| codec.decode(&mut buffer).ok()?).collect();
    assert!(buffer.capacity() <= bytes.len() + 4 * PIECE_BYTES);
    frames
}

#[test]
fn a_reloader_of_protocol_1_is_understood() {
    let frames = decode::<ToController>(FROM_RELOADER);
    let [Frame::Message(hello), Frame::Message(listing), Frame::Message(files), Frame::Message(report)] = &frames[..]
    else {
        panic!("{} frames", frames.len())
    };
    assert!(
        matches!(hello, ToController::Hello { version: 1, token, sets, .. } if token == "token" && sets.contains_key("web"))
    );
    assert!(matches!(
        listing,
        ToController::Fetch { request: Request { part: Part::Listing { offset: 0, .. }, .. }, .. }
    ));
    assert!(
        matches!(files, ToController::Fetch { request: Request { part: Part::Files { hashes, .. }, .. }, .. } if hashes.len() == 2)
    );
    let ToController::Report { set_report, .. } = report else { panic!("no report") };
    assert_eq!(set_report.report.active.as_ref().unwrap().set(), "web");
    assert_eq!(set_report.report.last_known_good, set_report.report.active);
}

#[test]
fn what_protocol_1_said_to_reloaders_is_still_said() {
    let (mut codec, mut written) = (Codec::<ToReloader>::default(), BytesMut::new());
    for frame in decode::<ToReloader>(FROM_CONTROLLER) {
        tokio_util::codec::Encoder::encode(&mut codec, frame, &mut written).unwrap();
    }
    let (then, now) = (decode::<serde_json::Value>(FROM_CONTROLLER), decode::<serde_json::Value>(&written));
    assert_eq!((then.len(), now.len()), (4, 4));
    for pair in then.into_iter().zip(now) {
        match pair {
            // Fields may be added, but none may change or go.
            (Frame::Message(then), Frame::Message(now)) => {
                let changes = json_patch::diff(&then, &now);
                assert!(changes.iter().all(|change| matches!(change, json_patch::PatchOperation::Add(_))), "{changes}");
            }
            (then, now) => assert!(then == now),
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_bytes_decode_without_a_panic_in_bounded_memory(length in 0u32..1 << 20, rest in prop::collection::vec(any::<u8>(), 0..200)) {
        for bytes in [rest.clone(), [&length.to_be_bytes(), &rest[..]].concat(), [&(rest.len() as u32).to_be_bytes(), &rest[..]].concat()] {
            prop_assert!(decode::<ToController>(&bytes).len() + decode::<ToReloader>(&bytes).len() <= bytes.len());
        }
    }

    #[test]
    fn a_damaged_stream_decodes_without_a_panic(damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6)) {
        let damaged = |stream: &[u8]| {
            let mut bytes = stream.to_vec();
            damage.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
            bytes
        };
        prop_assert!(decode::<ToController>(&damaged(FROM_RELOADER)).len() <= 4);
        prop_assert!(decode::<ToReloader>(&damaged(FROM_CONTROLLER)).len() <= 4);
    }
}
