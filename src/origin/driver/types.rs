//! What goes into a query, and what a database says of its columns.

use std::borrow::Cow;

#[derive(Clone, Debug)]
pub enum Argument<'a> {
    Signed(i64),
    /// Only above `i64::MAX`.
    Unsigned(u64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// Sent as text. PostgreSQL holds a prepared statement to the types of its first arguments, hence the next two.
    Null,
    NullInt,
    NullBytes,
}

pub struct Description {
    pub columns: Vec<ResultColumn>,
    /// The types that PostgreSQL gave the parameters. The others do not say.
    pub parameters: Vec<Type>,
}

pub struct ResultColumn {
    pub name: String,
    pub kind: Type,
    pub reading: ColumnReading,
    /// False where PostgreSQL can send it only as text.
    pub has_binary_form: bool,
}

#[derive(Clone, Debug)]
pub struct Type {
    pub name: String,
    pub class: TypeClass,
}

/// What a type means for a key that is compared with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeClass {
    Integer,
    Decimal,
    /// Floats, bits and years, which may equal more than one integer.
    OtherNumber,
    Text,
    Uuid,
    Binary,
    /// A binary column that holds UUIDs as text.
    TextInBinary,
    Enum,
    /// Dates and all else that is written as text.
    Other,
    /// SQLite's columns of no fixed type.
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnReading {
    Direct,
    /// PostgreSQL must be asked for its text form too.
    AsText,
    AsTextArray,
    /// The query must pass it through this function.
    Through(&'static str),
}
