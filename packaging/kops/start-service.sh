
umask 077
cat > @SETTINGS@.new << END
CHANNELS_CHANNELS=$(flag_of_protokube channels)
CHANNELS_NODE_NAME=$CHANNELS_NODE_NAME
CHANNELS_NODE_LABELS=$CHANNELS_NODE_LABELS
END
mv @SETTINGS@.new @SETTINGS@
exec systemctl start --no-block channels.service
