"""Runs the proxy's own guards over recorded runs.

files       a file as JSON values
recordings  those values as runs; `logs` does the same for the CLIs' session logs
play        one run through the guards
scores      labelled runs as false stops, catches and waste avoided
show        all of it for a terminal or a script
"""
