//! The scripts that write to L2, for each place.

use super::place::Place;
use crate::redis::Script;
use std::sync::LazyLock;

pub struct Scripts {
    pub claim: Script,
    pub renew: Script,
    pub piece: Script,
    pub fill: Script,
}

static OWN: LazyLock<Scripts> = LazyLock::new(|| Scripts {
    claim: Script::new("", &[include_str!("claim.lua")]),
    renew: Script::new("allow-oom", &[include_str!("renew.lua")]),
    piece: Script::new("", &[include_str!("piece.lua")]),
    fill: Script::new("", &[include_str!("fill.lua")]),
});

static SHARED: LazyLock<Scripts> = LazyLock::new(|| {
    let script = |flags, body| Script::new(flags, &[include_str!("shared.lua"), body]);
    Scripts {
        claim: script("", include_str!("shared_claim.lua")),
        renew: script("allow-oom", include_str!("shared_renew.lua")),
        piece: script("", include_str!("shared_piece.lua")),
        fill: script("", include_str!("shared_fill.lua")),
    }
});

pub fn of(place: Place) -> &'static Scripts {
    match place {
        Place::Own => &OWN,
        Place::Shared => &SHARED,
    }
}
