"""TLC's taxi zones, in which trips and rides are placed by their coordinates."""
