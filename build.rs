//! Compiles the protos with protox, so that building needs no protoc.

use prost::Message;
use protox::prost_reflect::prost_types::field_descriptor_proto::Type;
use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let all = protox::compile(["cachegate/v1/cache.proto", "cachegate/v1/admin.proto"], ["proto"])?;
    fs::write(out.join("descriptors.bin"), all.encode_to_vec())?;
    let serde = "#[derive(serde::Serialize, serde::Deserialize)] #[serde(deny_unknown_fields)]";
    tonic_prost_build::configure().message_attribute(".", serde).compile_fds(all)?;

    // `bytes` and `string` are the same on the wire, and as `Bytes` a row is shared with L1 instead of copied.
    let mut cache = protox::compile(["cachegate/v1/cache.proto"], ["proto"])?;
    let fields = cache.file.iter_mut().flat_map(|file| &mut file.message_type).flat_map(|message| &mut message.field);
    fields.filter(|field| field.r#type() == Type::String).for_each(|field| field.set_type(Type::Bytes));
    fs::create_dir_all(out.join("wire"))?;
    let messages = tonic_prost_build::configure().build_client(false).build_server(false);
    messages.bytes(".").out_dir(out.join("wire")).compile_fds(cache)?;
    Ok(())
}
