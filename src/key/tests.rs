use super::*;
use crate::error::Error;

fn spelling(rules: &KeyRules, sent: &str) -> Result<String, Error> {
    rules.parse(sent.as_bytes()).map(|parsed| parsed.into_key().as_str().to_owned())
}

fn admitted(rules: &KeyRules, sent: &str) -> bool {
    matches!(rules.parse(sent.as_bytes()).unwrap(), Parsed::Admitted(_))
}

fn spelling_key(text: &str) -> Key {
    KeyRules::single(KeyType::String).parse(text.as_bytes()).unwrap().into_key()
}

fn tenant_and_sku() -> KeyRules {
    let parts = vec![KeyPart::new("tenant", KeyType::Int), KeyPart::new("sku", KeyType::String)];
    KeyRules { parts, composite: true, visible: false }
}

#[test]
fn each_key_has_one_spelling() {
    let (int, uuid) = (KeyRules::single(KeyType::Int), KeyRules::single(KeyType::Uuid));
    for (rules, sent, canonical) in [
        (&int, "007", "7"),
        (&int, "+7", "7"),
        (&int, "-0", "0"),
        (&uuid, "67E55044-10B1-426F-9247-BB680E5FE0C8", "67e55044-10b1-426f-9247-bb680e5fe0c8"),
        (&tenant_and_sku(), r#"[ "07", "a\u003ab" ]"#, r#"[7,"a:b"]"#),
        (&KeyRules::default(), "", ""),
    ] {
        assert_eq!(spelling(rules, sent).unwrap(), canonical);
    }
}

#[test]
fn malformed_keys_are_refused() {
    let (int, string) = (KeyRules::single(KeyType::Int), KeyRules::single(KeyType::String));
    for (rules, sent) in [
        (&int, "7abc"),
        (&int, " 7"),
        (&int, &format!("{}x", "9".repeat(60))),
        (&int, ""),
        (&string, ""),
        (&string, "a\0b"),
        (&string, &"x".repeat(1025)),
        (&KeyRules::single(KeyType::Uuid), "67e55044"),
        (&KeyRules::default(), "7"),
        (&tenant_and_sku(), "[7]"),
        (&tenant_and_sku(), "[7,8]"),
        (&tenant_and_sku(), r#"[7.5,"a"]"#),
        (&tenant_and_sku(), r#"[7,"a\u0000"]"#),
    ] {
        assert!(matches!(spelling(rules, sent), Err(Error::InvalidKey(_))), "{sent:?}");
    }
}

#[test]
fn ranges_and_patterns_rule_keys_out() {
    let mut int = KeyRules::single(KeyType::Int);
    assert!(admitted(&int, "18446744073709551615"));
    assert!(!admitted(&int, "18446744073709551616"));
    assert!(!admitted(&int, &"9".repeat(60)));
    (int.parts[0].min, int.parts[0].max) = (Some(1), Some(9));
    assert_eq!(["0", "1", "9", "10"].map(|sent| admitted(&int, sent)), [false, true, true, false]);

    let mut string = KeyRules::single(KeyType::String);
    string.parts[0].pattern = Some(Pattern::new("a|b+").unwrap());
    assert_eq!(["a", "bb", "ab", "a\n"].map(|sent| admitted(&string, sent)), [true, true, false, false]);
}

#[test]
fn the_fold_is_pinned() {
    for (spellings, folded) in [
        (&["TEST", "tést ", "te\u{301}st", "ｔｅｓｔ", "te\u{200b}st"][..], "test"),
        (&["Straße", "STRASSE", "strase", "STRAẞE"], "strase"),
        (&["Ærø", "aero"], "aero"),
        (&["ΟΔΟΣ", "οδος"], "οδοσ"),
        (&["İ", "ı", "I"], "i"),
        (&["カッ", "かつ"], "かつ"),
        (&["🍣", "🍺"], "\u{fffd}"),
        (&["7", "007", "+7", "7 ", "٧", "۰۷", "७"], "7"),
        (&["Ґанок", "ганок"], "ганок"),
        (&["שלום", "שלומ"], "שלומ"),
        (&["Ⴀ", "ა"], "ა"),
        (&["coŀla", "colla"], "colla"),
        (&[r#"[7,"É "]"#, r#"["07","e"]"#], "7\u{1f}e"),
    ] {
        for spelling in spellings {
            assert_eq!(Folded::of(spelling).as_str(), folded, "{spelling}");
            assert_eq!(spelling_key(spelling).fold_hash(), fold::hash(folded), "{spelling}");
        }
    }
    assert_eq!(Folded::of("").hash(), 0x2d06_8005_38d3_94c2);
}

#[test]
fn a_key_is_shown_only_when_visible() {
    let mut rules = KeyRules::single(KeyType::String);
    let key = rules.parse(b"ann@example.com").unwrap().into_key();
    assert!(!rules.display(&key).contains("ann"));
    rules.visible = true;
    assert_eq!(rules.display(&key), "ann@example.com");
}

#[test]
fn a_key_whose_fold_is_far_longer_is_refused() {
    let rules = KeyRules::single(KeyType::String);
    assert!(matches!(spelling(&rules, &"\u{fdfa}".repeat(341)), Err(Error::InvalidKey(why)) if why.contains("3 KiB")));
    for sent in ["\u{fdfa}".repeat(90), "한".repeat(341) + "a"] {
        let (key, folded) = rules.parse_group(sent.as_bytes()).unwrap();
        assert_eq!((key, folded), (spelling_key(&sent), Folded::of(&sent)));
    }
}

#[test]
fn a_costly_pattern_is_refused_before_it_is_parsed() {
    assert!(Pattern::new(&r"\w".repeat(60_000)).unwrap_err().contains("32 KiB"));
    assert!(Pattern::new(&r"\pL".repeat(1001)).unwrap_err().contains("1,000"));
    let listed: Vec<_> = (0..3000).map(|number| format!("sku-{number}")).collect();
    assert!(Pattern::new(&listed.join("|")).unwrap().matches("sku-2999"));
}

/// A page that is a variant, a category, and a filter that is a variant and may be null.
fn listing() -> KeyRules {
    let parts = vec![
        KeyPart { variant: true, default: Some(KeyValue::Int(1)), ..KeyPart::new("page", KeyType::Int) },
        KeyPart::new("category", KeyType::String),
        KeyPart { variant: true, default: Some(KeyValue::Null), ..KeyPart::new("new", KeyType::Bool) },
    ];
    KeyRules { parts, composite: true, visible: false }
}

#[test]
fn an_object_is_the_same_key_as_its_array() {
    for (sent, canonical) in [
        (r#" {"category": "a"}"#, r#"[1,"a",null]"#),
        (r#"{"new":"true","c\u0061tegory":"null","page":"02"}"#, r#"[2,"null",true]"#),
        (r#"{"category":"a","new":null}"#, r#"[1,"a",null]"#),
        (r#"[1, "a", null ]"#, r#"[1,"a",null]"#),
    ] {
        assert_eq!(spelling(&listing(), sent).unwrap(), canonical);
    }
    for sent in [
        "{}",
        r#"["a"]"#,
        r#"{"category":"a","size":1}"#,
        r#"{"category":"a","category":"a"}"#,
        r#"{"category":"a","page":null}"#,
        r#"{"category":"a"} x"#,
        r#"[1,null,null]"#,
        r#"[1,"a",1]"#,
    ] {
        assert!(matches!(spelling(&listing(), sent), Err(Error::InvalidKey(_))), "{sent}");
    }
}

#[test]
fn a_key_has_the_fold_of_its_group() {
    let (rules, folded) = (listing(), Folded::of("cafe"));
    let key = rules.parse(r#"[2,"Café",true]"#.as_bytes()).unwrap().into_key();
    assert_eq!((key.fold_hash(), &rules.fold(&key)), (folded.hash(), &folded));
    assert_eq!(rules.join(&rules.values(&key)), key);
    assert_eq!(rules.group(&rules.group_values(&key)).folded(), folded);
    for sent in [r#"["CAFE"]"#, r#"[9,"cafe",false]"#, r#"{"category":"cafe"}"#] {
        assert_eq!(rules.parse_group(sent.as_bytes()).unwrap().1, folded);
    }
    for sent in ["[]", "{}", r#"[1,"a"]"#, r#"["x","a",null]"#] {
        assert!(rules.parse_group(sent.as_bytes()).is_err(), "{sent}");
    }
}

#[test]
fn only_the_groups_spelling_can_be_unusual() {
    let mut rules = listing();
    rules.parts[0].kind = KeyType::String;
    let is_plain =
        |sent: &str| Spellings::assumed(&rules).is_plain(&rules, rules.parse(sent.as_bytes()).unwrap().key());
    assert!(is_plain(r#"["é","a",null]"#));
    assert!(!is_plain(r#"["a","é",null]"#));
}
