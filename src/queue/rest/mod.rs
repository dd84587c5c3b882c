//! Any HTTP queue whose routes are described as data.

mod api;

pub use api::RestApi;
