"""What people see: lines, tables and the live view."""
