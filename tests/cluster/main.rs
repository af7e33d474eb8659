//! cmset as its users meet it: installed by the chart on a real Kubernetes. `make test-cluster` runs these.
#![cfg(test)]

mod access;
mod analysis;
mod blame;
mod chart;
mod classes;
mod commands;
mod credentials;
mod delivery;
mod doctor;
mod encryption;
mod examples;
mod failures;
mod faults;
mod git_server;
mod gitea;
mod going_back;
mod health;
mod history;
mod holds;
mod hooks;
mod image;
mod injection;
mod loading;
mod metrics;
mod migration;
mod monorepo;
mod operations;
mod platforms;
mod schema;
mod sources;
mod steps;
mod support;
mod ui;
mod upgrade;
mod versions;
