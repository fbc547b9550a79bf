//! prost's codec without tonic's two 8 KiB buffers a call. `build.rs` names it.

use prost::Message;
use std::marker::PhantomData;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

/// Each buffer grows, in one step, for a message that needs more.
const REQUEST_BUFFER: usize = 64;
const REPLY_BUFFER: usize = 512;

pub struct SmallBuffers<Reply, Request>(PhantomData<(Reply, Request)>);

impl<Reply, Request> Default for SmallBuffers<Reply, Request> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Reply: Message + 'static, Request: Message + Default + 'static> Codec for SmallBuffers<Reply, Request> {
    type Encode = Reply;
    type Decode = Request;
    type Encoder = ProstEncoder<Reply>;
    type Decoder = ProstDecoder<Request>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<Reply, Request>::raw_encoder(BufferSettings::new(REPLY_BUFFER, 0))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstCodec::<Reply, Request>::raw_decoder(BufferSettings::new(REQUEST_BUFFER, 0))
    }
}
