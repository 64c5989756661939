//! The terminal: its keys, and a new reading every second.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures_util::{StreamExt as _, stream};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::replicas::{Reading, Replicas};
use super::screen::Screen;

/// Returns the rule, if the user asked for one.
pub(super) async fn run(replicas: &Replicas, first: Reading) -> io::Result<Option<String>> {
    let outcome = async { interact(ratatui::try_init()?, replicas, first).await }.await;
    ratatui::restore();
    outcome
}

async fn interact(mut terminal: DefaultTerminal, replicas: &Replicas, first: Reading) -> io::Result<Option<String>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let (sender, mut events) = mpsc::channel(16);
    std::thread::spawn(move || while event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {});
    let mut readings = pin!(stream::repeat(()).then(async |()| {
        tokio::time::sleep(Duration::from_secs(1)).await;
        replicas.read().await
    }));
    let mut screen = Screen::new(first);
    loop {
        terminal.draw(|frame| frame.render_widget(&screen, frame.area()))?;
        tokio::select! {
            _ = terminate.recv() => return Ok(None),
            Some(reading) = readings.next() => screen.update(reading),
            event = events.recv() => match event {
                None => return Ok(None),
                Some(Event::Key(key)) => match key.code {
                    KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(None),
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(None),
                    KeyCode::Up | KeyCode::Char('k') => screen.step(-1),
                    KeyCode::Down | KeyCode::Char('j') => screen.step(1),
                    KeyCode::Tab => screen.switch_table(),
                    KeyCode::Char('s') => screen.switch_order(),
                    KeyCode::Char('r') => if let Some(rule) = screen.rule() { return Ok(Some(rule)) },
                    _ => {}
                },
                Some(_) => {}
            },
        }
    }
}
