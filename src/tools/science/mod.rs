//! Lookups in public databases. Results are short, carry their sources, and say when there is more.

mod compounds;
mod jats;
mod literature;
mod pharma;
mod proteins;
mod query;
mod reply;
mod services;
mod web_search;

pub use compounds::Compounds;
pub use literature::Literature;
pub use pharma::Pharma;
pub use proteins::Proteins;
pub use services::Services;
pub use web_search::WebSearch;
