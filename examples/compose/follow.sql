-- Lets the gateway read the binlog.
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO 'cachegate'@'%';
