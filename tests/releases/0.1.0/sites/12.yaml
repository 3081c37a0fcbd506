name: hall-a
history: { keep: 8d, max_size: 4 GiB }
