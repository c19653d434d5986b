"""What `warpwright.mhc` is made of."""
