//! The parameters of an origin's URL. sqlx drops those that it does not know, so each is checked here first.

use crate::config::suggest;
use sqlx::ConnectOptions;
use url::Url;

/// What one kind of database makes of each parameter.
pub struct ParameterRules {
    /// The spellings of each one that takes effect. The first is the manual's.
    pub honoured: &'static [&'static [&'static str]],
    pub refused: &'static [Refused],
}

pub struct Refused {
    /// In lower case.
    pub names: &'static [&'static str],
    /// Values, in lower case, that ask only for what the gateway does anyway.
    pub unless: &'static [&'static str],
    pub advice: &'static str,
}

impl Refused {
    pub fn allows(&self, value: &str) -> bool {
        // A URL's `+00:00` arrives as ` 00:00`.
        self.unless.contains(&value.replace(' ', "+").to_lowercase().as_str())
    }
}

impl ParameterRules {
    fn spelling(&self, name: &str) -> Option<&'static str> {
        self.honoured.iter().find(|spellings| spellings.contains(&name)).map(|spellings| spellings[0])
    }

    fn refusal(&self, name: &str) -> Option<&Refused> {
        self.refused.iter().find(|refused| refused.names.contains(&name.to_lowercase().as_str()))
    }
}

/// The honoured parameters, under the manual's spellings.
pub struct Parameters(Vec<(&'static str, String)>);

impl Parameters {
    pub fn read(url: &Url, rules: &ParameterRules) -> Result<Self, String> {
        let mut parameters = Self(Vec::new());
        for (name, value) in url.query_pairs() {
            // sqlx also takes one of PostgreSQL's settings as `options[NAME]=VALUE`.
            let is_setting = name.starts_with("options[") && name.ends_with(']');
            if let Some(spelling) = rules.spelling(if is_setting { "options" } else { &name }) {
                parameters.0.push((spelling, value.into_owned()));
            } else if let Some(refused) = rules.refusal(&name) {
                if !refused.allows(&value) {
                    return Err(format!("the URL's `{name}` is not supported: {}", refused.advice));
                }
            } else {
                let known: Vec<_> = rules.honoured.iter().map(|spellings| spellings[0]).collect();
                // A password with a bare `&` or `?` spills into the parameters.
                if parameters.get("password").is_some() || url.query().is_some_and(|query| query.contains('@')) {
                    return Err(format!(
                        "the URL has an unknown parameter, which may be part of a password: write `&` and `?` in one \
                         as %26 and %3F. The known ones are `{}`",
                        known.join("`, `")
                    ));
                }
                return Err(format!("the URL's `{name}` is unknown; {}", suggest(&name, &known)));
            }
        }
        Ok(parameters)
    }

    /// Takes the environment's `variable` for `name`, unless the URL has that.
    pub fn inherit(&mut self, variable: &str, name: &str, rules: &ParameterRules) -> Result<(), String> {
        let Some(value) = std::env::var(variable).ok().filter(|value| !value.is_empty()) else { return Ok(()) };
        if let Some(spelling) = rules.spelling(name) {
            self.0.insert(0, (spelling, value));
        } else if let Some(refused) = rules.refusal(name).filter(|refused| !refused.allows(&value)) {
            return Err(format!("the environment's {variable} is not supported: {}", refused.advice));
        }
        Ok(())
    }

    /// The last one counts, as in sqlx and psql.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(other, _)| *other == name).map(|(_, value)| value.as_str())
    }

    /// sqlx's own error would not say which parameter it could not read.
    pub fn parsed<T: std::str::FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>, String> {
        self.get(name).map(|value| value.parse().map_err(|_| format!("`{name}` must be {expected}"))).transpose()
    }
}

pub fn parse_url(text: &str) -> Result<Url, String> {
    Url::parse(text).map_err(|error| format!("the URL is not valid: {error}"))
}

/// What sqlx makes of a server's URL.
pub fn options<Options: ConnectOptions>(url: &Url) -> Result<Options, String> {
    // sqlx would log the values of parameters that it does not know, and malformed lines of `.pgpass`.
    let silence = tracing::subscriber::NoSubscriber::new();
    match tracing::subscriber::with_default(silence, || Options::from_url(url)) {
        Ok(options) => Ok(options.disable_statement_logging()),
        Err(_) => Err("the URL is not valid: a part is not UTF-8, or a repeated parameter has a bad value".into()),
    }
}
