privacy:
  largest_epsilon: 8
