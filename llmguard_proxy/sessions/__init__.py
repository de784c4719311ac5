"""Who is calling, and what becomes of the call: admitting it, holding and settling."""
