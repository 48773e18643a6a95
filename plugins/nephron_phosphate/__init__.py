"""Phosphate kinetics in haemodialysis, after Bangsgaard et al. 2023."""
