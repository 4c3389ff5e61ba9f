"""Where rows live, behind one interface. Nothing here imports the rest of rowless."""
