//! Reading a ResourceQuota's refusal, and the quantities in it.

use std::collections::BTreeMap;

use super::api::Failure;

/// `exceeded quota: NAME, requested: pods=1, used: pods=2, limited: pods=2`.
pub struct Shortage {
    pub quota: String,
    pub figures: String,
}

impl Shortage {
    pub fn of(failure: &Failure) -> Option<Self> {
        let Failure::Refused(status) = failure else { return None };
        let (quota, figures) = status.message.split_once("exceeded quota: ")?.1.split_once(", ")?;
        Some(Self { quota: quota.into(), figures: figures.into() })
    }

    /// Whether the request is more than the whole quota, so that waiting cannot help.
    pub fn is_hopeless(&self) -> bool {
        let limited = self.amounts("limited: ");
        self.amounts("requested: ").iter().any(|(name, amount)| limited.get(name).is_some_and(|limit| amount > limit))
    }

    fn amounts(&self, heading: &str) -> BTreeMap<&str, f64> {
        let list = self.figures.split(", ").find_map(|part| part.strip_prefix(heading)).unwrap_or_default();
        let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
        pairs.filter_map(|(name, amount)| Some((name, quantity(amount)?))).collect()
    }
}

/// The value of a Kubernetes quantity such as `100m`, `2` or `256Mi`.
pub fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let factor = match &text[number.len()..] {
        "" => 1.0,
        "m" => 1e-3,
        unit => {
            let decimal = (1..).zip(["k", "M", "G", "T", "P", "E"]).map(|(n, unit)| (unit, 1000_f64.powi(n)));
            let binary = (1..).zip(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|(n, unit)| (unit, 1024_f64.powi(n)));
            decimal.chain(binary).find(|(known, _)| *known == unit)?.1
        }
    };
    number.parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| number * factor)
}
