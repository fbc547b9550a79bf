//! Compiles the protos with protox, so that building needs no protoc.

use prost::Message;
use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let all = protox::compile(["cachegate/v1/cache.proto", "cachegate/v1/admin.proto"], ["proto"])?;
    fs::write(out.join("descriptors.bin"), all.encode_to_vec())?;
    let serde = "#[derive(serde::Serialize, serde::Deserialize)] #[serde(deny_unknown_fields)]";
    tonic_prost_build::configure()
        .message_attribute(".", serde)
        .enum_attribute("MultiGetResult.outcome", serde)
        .compile_fds(all)?;
    Ok(())
}
