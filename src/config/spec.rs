//! The terms in which the files' fields are declared.

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub kind: FieldKind,
    pub when_left_out: LeftOut,
    /// Markdown, for the manual and the JSON Schema.
    pub about: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LeftOut {
    Refused,
    Unset,
    /// As a user would write it.
    Default(&'static str),
    /// A section whose fields all take their defaults.
    Defaults,
}

#[derive(Clone, Copy)]
pub enum FieldKind {
    Scalar(Scalar),
    /// Any value, kept as compact JSON.
    Json,
    /// One value, kept as written. Here `null` is a value, and does not leave the field out.
    ScalarOrNull,
    List(&'static FieldKind),
    /// A mapping whose names the user chooses.
    Named(&'static FieldKind),
    Section(&'static [Field]),
    /// One fixed word in place of a value.
    WordOr(&'static str, &'static FieldKind),
    /// A section, for which `true` stands with its defaults. `false` leaves it out.
    Switch(&'static [Field]),
}

/// Bounds are inclusive, and written as a user would write them.
#[derive(Clone, Copy)]
pub enum Scalar {
    /// Not empty; spaces around it are dropped.
    Text,
    /// Kept exactly, and may be empty.
    Verbatim,
    Name,
    Bool,
    Int(i128, i128),
    Duration(&'static str, &'static str),
    Size(&'static str, &'static str),
    Share(&'static str, &'static str),
    Address,
    Choice(&'static [&'static str]),
}

pub const fn required(name: &'static str, kind: FieldKind, about: &'static str) -> Field {
    Field { name, kind, when_left_out: LeftOut::Refused, about }
}

pub const fn optional(name: &'static str, kind: FieldKind, about: &'static str) -> Field {
    Field { name, kind, when_left_out: LeftOut::Unset, about }
}

pub const fn default(name: &'static str, kind: FieldKind, value: &'static str, about: &'static str) -> Field {
    Field { name, kind, when_left_out: LeftOut::Default(value), about }
}

pub const fn group(name: &'static str, fields: &'static [Field], about: &'static str) -> Field {
    Field { name, kind: FieldKind::Section(fields), when_left_out: LeftOut::Defaults, about }
}

pub const TEXT: FieldKind = FieldKind::Scalar(Scalar::Text);
pub const VERBATIM: FieldKind = FieldKind::Scalar(Scalar::Verbatim);
pub const NAME: FieldKind = FieldKind::Scalar(Scalar::Name);
pub const BOOL: FieldKind = FieldKind::Scalar(Scalar::Bool);
pub const ADDRESS: FieldKind = FieldKind::Scalar(Scalar::Address);

pub const fn int(least: i128, most: i128) -> FieldKind {
    FieldKind::Scalar(Scalar::Int(least, most))
}

pub const fn duration(least: &'static str, most: &'static str) -> FieldKind {
    FieldKind::Scalar(Scalar::Duration(least, most))
}

pub const fn size(least: &'static str, most: &'static str) -> FieldKind {
    FieldKind::Scalar(Scalar::Size(least, most))
}

pub const fn share(least: &'static str, most: &'static str) -> FieldKind {
    FieldKind::Scalar(Scalar::Share(least, most))
}

pub const fn choice(words: &'static [&'static str]) -> FieldKind {
    FieldKind::Scalar(Scalar::Choice(words))
}
