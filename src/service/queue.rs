//! Whose turn it is: first come, first served, up to a ceiling, and one query of a chat at a time.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::SetOnce;

#[derive(Clone)]
pub struct Queue {
    ceiling: usize,
    /// Both running and waiting, in the order of their coming.
    line: Arc<Mutex<Vec<Arc<Ticket>>>>,
}

struct Ticket {
    chat: String,
    called: SetOnce<()>,
}

/// Dropping it makes room for the next.
pub struct Place {
    queue: Queue,
    ticket: Arc<Ticket>,
}

impl Queue {
    pub fn new(ceiling: usize) -> Self {
        Self { ceiling, line: Arc::default() }
    }

    pub fn join(&self, chat: &str) -> Place {
        let ticket = Arc::new(Ticket { chat: chat.into(), called: SetOnce::new() });
        self.change(|line| line.push(ticket.clone()));
        Place { queue: self.clone(), ticket }
    }

    pub fn running(&self) -> usize {
        self.line().iter().filter(|ticket| ticket.called.initialized()).count()
    }

    pub fn waiting(&self) -> usize {
        self.line().iter().filter(|ticket| !ticket.called.initialized()).count()
    }

    fn change(&self, edit: impl FnOnce(&mut Vec<Arc<Ticket>>)) {
        let mut line = self.line();
        edit(&mut line);
        let free = self.ceiling.saturating_sub(line.iter().filter(|ticket| ticket.called.initialized()).count());
        let mut chats = HashSet::new();
        let firsts = line.iter().filter(|ticket| chats.insert(&ticket.chat));
        firsts.filter(|ticket| !ticket.called.initialized()).take(free).for_each(|next| drop(next.called.set(())));
    }

    fn line(&self) -> MutexGuard<'_, Vec<Arc<Ticket>>> {
        self.line.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Place {
    pub fn is_called(&self) -> bool {
        self.ticket.called.initialized()
    }

    pub async fn called(&self) {
        self.ticket.called.wait().await;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.queue.change(|line| line.retain(|ticket| !Arc::ptr_eq(ticket, &self.ticket)));
    }
}
