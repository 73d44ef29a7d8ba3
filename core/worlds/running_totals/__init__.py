"""Running totals: a stock that changes twelve times, and the team that keeps count."""
