//! Carries each instance's report to the others in its fleet.

use super::Queue;
use super::error::StoreError;
use super::store::StoredReport;

impl Queue {
    /// Replaces this instance's report, and returns the others', newest first.
    pub async fn exchange_reports(
        &self,
        name: &str,
        report: String,
    ) -> Result<Vec<StoredReport>, StoreError> {
        self.store.put_report(self.instance, name.to_owned(), report).await?;
        self.store.others_reports(self.instance).await
    }
}
