"""The report for an auditor: its period, its figures, and their form for a spreadsheet."""
