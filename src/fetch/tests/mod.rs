mod replies;
mod rules;
