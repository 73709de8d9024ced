"""What a program was seen to do, as plain data: calls, passes, updates and graphs. No torch, and no syntax trees."""
