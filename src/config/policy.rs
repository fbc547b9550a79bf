//! A policy file to a `Policy`.

use super::checked::Checked;
use super::fields;
use super::key::key_rules;
use super::problems::{FieldPlace, Problems, suggest};
use crate::key::KeyRules;
use crate::policy::{BloomPolicy, FollowPolicy, HttpPolicy, InvalidateWith, Policy, Rebuild, ResultShape, WarmPolicy};
use crate::sql::{Driver, TOO_MANY_OPERATORS, check_parameters};
use std::collections::BTreeMap;
use std::time::Duration;

/// The config's origins. One whose URL is wrong or not known has no driver.
pub type OriginDrivers = BTreeMap<String, Option<Driver>>;

/// A policy whose `invalidate_with` has yet to be held against the other policies.
pub struct Unlinked {
    /// Of use only if no problem was found.
    pub policy: Policy,
    /// Where each of those rules stands.
    pub rule_places: Vec<FieldPlace>,
}

pub fn parse(namespace: &str, bytes: &[u8], origins: &OriginDrivers, problems: &mut Problems) -> Option<Unlinked> {
    let root = Checked::parse(bytes, &fields::POLICY, None, problems)?;
    let origin = origin_name(root.at("origin"), origins, problems).unwrap_or_default();
    let key = key_rules(root.at("key"), problems);
    if root.at("bloom").given && key.as_ref().is_some_and(|key| key.parts.is_empty()) {
        problems.add(&root.at("bloom").place, "needs a `key`");
    } else if root.at("bloom").given && key.as_ref().is_some_and(|key| key.group_parts().count() == 0) {
        problems.add(&root.at("bloom").place, "needs a part of the key that is no variant");
    }
    let max_age = root.at("http").at("max_age");
    if max_age.value::<Duration>().is_some_and(|age| age.subsec_nanos() > 0) {
        problems.add(&max_age.place, "must be whole seconds, as in Cache-Control");
    }
    if let Some(driver) = origins.get(&origin) {
        check_sql(&root, *driver, key.as_ref(), problems);
    }
    let rules = root.at("invalidate_with").children().iter().filter_map(|rule| {
        let (namespace, scope) = (rule.at("namespace").value()?, rule.at("scope").value()?);
        Some((InvalidateWith { namespace, scope }, rule.place.clone()))
    });
    let (invalidate_with, rule_places) = rules.unzip();
    Some(Unlinked { policy: policy(namespace, origin, key.unwrap_or_default(), invalidate_with, &root), rule_places })
}

/// As the config spells it. Letter case matters only between names that differ in nothing else.
fn origin_name(field: &Checked, origins: &OriginDrivers, problems: &mut Problems) -> Option<String> {
    let written: String = field.value()?;
    let known: Vec<_> = origins.keys().map(String::as_str).collect();
    match known.iter().filter(|name| name.eq_ignore_ascii_case(&written)).collect::<Vec<_>>()[..] {
        [only] => Some((*only).into()),
        // With no origins at all, the config is at fault.
        _ if known.is_empty() || origins.contains_key(&written) => Some(written),
        _ => {
            problems.add(&field.place, format!("the config has no origin `{written}`; {}", suggest(&written, &known)));
            None
        }
    }
}

/// What shows without asking the origin. Where its kind is not known, only what is wrong for every kind.
fn check_sql(root: &Checked, driver: Option<Driver>, key: Option<&KeyRules>, problems: &mut Problems) {
    let drivers = driver.map_or(vec![Driver::MySql, Driver::Postgres, Driver::Sqlite], |driver| vec![driver]);
    let check = |field: &Checked, key: &KeyRules| {
        let sql: String = field.value()?;
        drivers.iter().map(|driver| check_parameters(&sql, *driver, key).err()).collect::<Option<Vec<_>>>()?.pop()
    };
    if let Some(message) = key.and_then(|key| check(root.at("query"), key)) {
        let pasted = root.get::<String>("query").contains('\u{a0}');
        let hint = if pasted { "; it holds a no-break space (U+00A0), which SQL takes for a letter" } else { "" };
        problems.add(&root.at("query").place, message + hint);
    }
    for field in ["bloom", "warm"].map(|section| root.at(section).at("keys_query")) {
        match check(field, &KeyRules::default()) {
            Some(message) if message == TOO_MANY_OPERATORS => problems.add(&field.place, message),
            Some(_) => problems.add(&field.place, "must be one whole SQL statement, without parameters"),
            None => {}
        }
    }
}

fn policy(
    namespace: &str,
    origin: String,
    key: KeyRules,
    invalidate_with: Vec<InvalidateWith>,
    root: &Checked,
) -> Policy {
    let ttl: Duration = root.get("ttl");
    let rebuild = if root.get::<String>("rebuild") == "mutex" { Rebuild::Mutex } else { Rebuild::LogicalExpire };
    Policy {
        namespace: namespace.into(),
        origin,
        query: root.get("query"),
        key,
        result: if root.get::<String>("result") == "many" { ResultShape::Many } else { ResultShape::One },
        batch: root.get("batch"),
        rebuild,
        ttl,
        jitter: root.get("jitter"),
        refresh_ahead: root.get("refresh_ahead"),
        absent_ttl: ttl.min(root.get("absent_ttl")),
        max_stale: match rebuild {
            Rebuild::Mutex => Duration::ZERO,
            Rebuild::LogicalExpire if root.at("max_stale").is_word() => Duration::MAX,
            Rebuild::LogicalExpire => root.at("max_stale").value().unwrap_or(ttl * 10),
        },
        stale_if_error: root.get("stale_if_error"),
        unverified_for: root.get("unverified_for"),
        max_value_size: root.get("max_value_size"),
        max_concurrent_loads: root.at("max_concurrent_loads").value(),
        l1_enabled: root.at("l1").get("enabled"),
        invalidate_with,
        bloom: root.section("bloom").map(|bloom| BloomPolicy {
            keys_query: bloom.get("keys_query"),
            false_positive_rate: bloom.get("false_positive_rate"),
            rebuild_every: bloom.get("rebuild_every"),
            timeout: bloom.get("timeout"),
        }),
        warm: root
            .section("warm")
            .map(|warm| WarmPolicy { keys_query: warm.get("keys_query"), timeout: warm.get("timeout") }),
        fallback: root.at("fallback").value::<String>().map(Into::into),
        cache_only: root.get("cache_only"),
        http: HttpPolicy { max_age: root.at("http").get("max_age"), public: root.at("http").get("public") },
        follow: root.section("follow").map(|follow| {
            let tables = follow.at("tables");
            FollowPolicy { tables: tables.given.then(|| tables.children().iter().filter_map(Checked::value).collect()) }
        }),
    }
}
