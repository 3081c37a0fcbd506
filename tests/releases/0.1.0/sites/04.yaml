name: hall-a
publish: { address: "broker.example:8883", tls: {}, username: unstrand, password: { file: broker.password } }
