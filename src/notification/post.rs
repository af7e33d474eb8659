//! A request to a host.

/// No `Debug`: it holds a token.
pub struct Post {
    pub url: String,
    pub headers: Vec<(&'static str, String)>,
    /// JSON.
    pub body: String,
}
