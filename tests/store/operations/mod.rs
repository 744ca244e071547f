//! The randomized testing framework that the model, crash and thread tests share.
//!
//! A [`Generator`] turns a seed into a list of [`Operation`]s. The [`Model`] computes the expected
//! [`Output`] of each, and the [`Executor`] the actual one. Every subsequence of a list is
//! executable, so [`check_or_shrink`] can reduce a failing list to a few operations.

mod check;
mod data;
mod executor;
mod failure;
mod generator;
mod handles;
mod model;
mod model_scan;
mod operation;
mod operators;
mod output;
mod secondary;
mod setting;
mod shrink;

pub use check::{check_against_model, check_or_shrink};
pub use data::Data;
pub use executor::Executor;
pub use generator::{Generator, Weights, Workload};
pub use model::Model;
pub use operation::{KeyRange, Mutation, Operation, Order, Read, Target, Write};
pub use operators::add_callbacks;
pub use output::Output;
pub use setting::{Setting, generate_filter_settings, generate_tree_settings};
