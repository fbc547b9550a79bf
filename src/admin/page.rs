//! The status page, served as one file. Its style and script are kept apart only so that linters can read them.

use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use std::sync::LazyLock;

const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = concat!(
    include_str!("page/format.js"),
    include_str!("page/patch.js"),
    include_str!("page/rates.js"),
    include_str!("page/problems.js"),
    include_str!("page/namespaces.js"),
    include_str!("page/chart.js"),
    include_str!("page/view.js"),
    include_str!("page/main.js"),
);

static HTML: LazyLock<String> = LazyLock::new(|| {
    include_str!("page/index.html")
        .replace("<style></style>", &format!("<style>{STYLE}</style>"))
        .replace("<script></script>", &format!("<script type=\"module\">{SCRIPT}</script>"))
});

static CONTENT_SECURITY_POLICY: LazyLock<String> = LazyLock::new(|| {
    let [style, script] = [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
});

pub fn response() -> Response {
    ([(header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY.as_str())], Html(HTML.as_str())).into_response()
}
