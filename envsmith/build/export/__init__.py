"""`envsmith export`: a lock in other tools' formats."""
