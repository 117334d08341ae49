"""The phase `rollouts`: canaries, `apply`, the gate and holds, under calls and kills.

Start at `phase.py`. An operator takes the steps of `steps.py`, one at a time, and before each
change declares the states that the packages may be in. `traffic.py` judges every answer by those
states, and `record.py` compares the record of calls with what the clients got.
"""
