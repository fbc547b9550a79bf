//! `${NAME}` and `${NAME:-default}` inside values.

#[derive(Clone, Copy)]
pub struct Variables<'a> {
    pub value_of: &'a dyn Fn(&str) -> Option<String>,
    /// For checking files where the secrets are not at hand.
    pub may_be_unset: bool,
}

pub struct Expanded {
    pub text: String,
    /// Whether a variable's name stands in for its value.
    pub is_guess: bool,
}

/// Replaces each reference once, so what a variable holds is never read as YAML or as another reference.
pub fn expand(text: &str, variables: Variables) -> Result<Expanded, String> {
    const MALFORMED: &str = "expected ${NAME} or ${NAME:-default}; write $${ for a literal ${";
    let (mut expanded, mut rest, mut unset) = (String::new(), text, Vec::new());
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or(MALFORMED)?;
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, or)| (name, Some(or)));
        if !super::scalar::is_identifier(name) || reference.contains("${") {
            return Err(MALFORMED.into());
        }
        // As in a shell, the default also stands in for an empty variable.
        let value = (variables.value_of)(name).filter(|value| !value.is_empty() || default.is_none());
        let value = value.as_deref().or(default);
        unset.extend(value.is_none().then_some(name));
        expanded.push_str(value.unwrap_or(name));
        rest = after;
    }
    match unset[..] {
        _ if unset.is_empty() || variables.may_be_unset => {
            Ok(Expanded { text: expanded + rest, is_guess: !unset.is_empty() })
        }
        [name] => Err(format!("the environment variable {name} is not set")),
        _ => Err(format!("the environment variables {} are not set", unset.join(", "))),
    }
}
