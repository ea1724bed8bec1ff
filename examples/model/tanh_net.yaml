_target_: tanh_net.tanh_net
hidden_layers: ["1"]
width: 50
