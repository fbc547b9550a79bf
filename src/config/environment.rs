//! `${NAME}` and `${NAME:-default}` inside values.

pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Replaces each reference once, so what a variable holds is never read as YAML or as another reference.
pub fn expand(text: &str, variables: Variables) -> Result<String, String> {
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
        match variables(name).filter(|value| !value.is_empty() || default.is_none()).as_deref().or(default) {
            Some(value) => expanded.push_str(value),
            None => unset.push(name),
        }
        rest = after;
    }
    match unset[..] {
        [] => Ok(expanded + rest),
        [name] => Err(format!("the environment variable {name} is not set")),
        _ => Err(format!("the environment variables {} are not set", unset.join(", "))),
    }
}
