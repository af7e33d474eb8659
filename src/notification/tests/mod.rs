mod hosts;
mod messages;
mod statuses;
