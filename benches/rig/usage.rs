//! What a process and its children use, as Linux reports it.

use std::fs;
use std::time::Duration;

use anyhow::Context;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub resident_mib: f64,
    pub peak_mib: f64,
    pub descriptors: usize,
}

pub struct Family(Vec<u32>);

impl Family {
    pub fn of(parent: u32) -> Self {
        let (entries, id) = (fs::read_dir("/proc").into_iter().flatten(), parent.to_string());
        let processes = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let is_child = |process: &u32| {
            let status = fs::read_to_string(format!("/proc/{process}/status"));
            status.is_ok_and(|status| field(&status, "PPid") == Some(&id))
        };
        Self(processes.filter(is_child).chain([parent]).collect())
    }

    /// User and system time of the threads that are alive.
    pub fn cpu(&self) -> anyhow::Result<Duration> {
        let mut nanos = 0;
        for process in &self.0 {
            // The times in `stat` count in hundredths of a second, too coarse for short turns.
            for thread in fs::read_dir(format!("/proc/{process}/task"))? {
                let Ok(times) = fs::read_to_string(thread?.path().join("schedstat")) else { continue };
                nanos += times.split(' ').next().unwrap_or_default().parse::<u64>()?;
            }
        }
        anyhow::ensure!(nanos > 0, "the kernel keeps no `schedstat`");
        Ok(Duration::from_nanos(nanos))
    }

    /// The peak of memory then starts again from what is in use.
    pub fn reset_peak(&self) -> std::io::Result<()> {
        self.0.iter().try_for_each(|process| fs::write(format!("/proc/{process}/clear_refs"), "5"))
    }

    pub fn usage(&self) -> anyhow::Result<Usage> {
        let mut usage = Usage::default();
        for process in &self.0 {
            let status = fs::read_to_string(format!("/proc/{process}/status"))?;
            let mib = |name| Some(field(&status, name)?.strip_suffix(" kB")?.parse::<f64>().ok()? / 1024.0);
            usage.resident_mib += mib("VmRSS").context("the proxy has ended")?;
            usage.peak_mib += mib("VmHWM").context("the proxy has ended")?;
            usage.descriptors += fs::read_dir(format!("/proc/{process}/fd"))?.count();
        }
        Ok(usage)
    }
}

/// The value on the first `NAME: VALUE` line with this name.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim_start().strip_prefix(':')?.trim()))
}
