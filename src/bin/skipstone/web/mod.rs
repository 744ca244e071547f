//! `view`: one page, served on loopback.
//!
//! - `http` reads requests, `server` authorizes and routes them, and `api` executes them.
//! - `view_model` describes the store for the page, and `textbook` the filter of its first panel.
//! - `page.html`, `page.css` and `page.js` render those descriptions, and compute no results.

mod api;
mod http;
mod server;
mod textbook;
mod view_model;

pub use server::{View, serve};
