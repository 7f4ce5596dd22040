"""The live agent: readings in by Modbus or MQTT, results out by MQTT, Modbus registers and Prometheus.

`sampling`, `timekeeping`, `payloads` and `results` decide, and do no I/O. `station` joins them to the model
and the disk, and `service` joins that to the network. pymodbus and paho load only for a site that uses them.
"""
