package broker

// sendBack stores a failed message again, for a retry or as a dead letter.
func (b *Broker) sendBack(req *command) *command {
	const firstRetryLevel = 3
	offset, group, level := req.int("offset"), req.Fields["group"], req.int("delayLevel")
	if offset < 0 || offset >= int64(len(b.log)) {
		return failure(resSystemError, "look message by offset failed, %d", offset)
	}
	r := b.log[offset].clone()
	r.properties.setIfAbsent("RETRY_TOPIC", r.topic)
	r.properties.setIfAbsent("ORIGIN_MESSAGE_ID", b.offsetID(r))
	r.properties["WAIT"] = "false"
	switch {
	case level < 0 || r.reconsumeTimes >= req.int("maxReconsumeTimes"):
		b.redirect(r, deadPrefix+group, 0)
	case level == 0:
		b.redirect(r, retryPrefix+group, firstRetryLevel+r.reconsumeTimes)
	default:
		b.redirect(r, retryPrefix+group, level)
	}
	r.reconsumeTimes++
	if !b.store(r) {
		return failure(resSystemError, "PROPERTIES_SIZE_EXCEEDED")
	}
	return &command{}
}

// redirect aims r at a group's retry or dead-letter topic.
func (b *Broker) redirect(r *record, topic string, level int64) {
	b.ensureTopic(topic, 1)
	r.topic, r.queueID, r.properties["DELAY"] = topic, 0, decimal(level)
}
