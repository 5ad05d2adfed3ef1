# Ape-X (Horgan et al., 2018). Its settings are the defaults of apexq_core/config.py.
