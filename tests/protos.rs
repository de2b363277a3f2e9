//! `protos/wire.rs` is kept in the repository, so that a build need not compile a protobuf compiler first.

use std::fs;
use std::path::Path;

#[test]
fn the_rust_types_are_those_of_the_proto_files() {
    let (protos, fresh) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("protos"), Path::new(env!("CARGO_TARGET_TMPDIR")));
    let descriptors = protox::compile(["scheduler.proto", "operator.proto", "agent.proto"], [&protos]).unwrap();
    prost_build::Config::new().out_dir(fresh).compile_fds(descriptors).unwrap();
    let [kept, fresh] = [&protos, fresh].map(|folder| folder.join("wire.rs"));
    let is_current = fs::read(&kept).unwrap() == fs::read(&fresh).unwrap();
    assert!(is_current, "it is out of date: cp {} {}", fresh.display(), kept.display());
}
